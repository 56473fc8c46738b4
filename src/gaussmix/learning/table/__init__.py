"""Tables of any kind of column, as rows of numbers and back."""
