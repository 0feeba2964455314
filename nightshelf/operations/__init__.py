"""Operations on a workspace. Each returns a result and prints nothing."""
