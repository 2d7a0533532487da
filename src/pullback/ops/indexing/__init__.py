"""Operations that pick, write and order elements by index."""
