"""Operations that rearrange elements in a regular way."""
