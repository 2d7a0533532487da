"""Operations that combine the elements along an axis."""
