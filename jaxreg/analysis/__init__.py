"""What comes after a fit: scores on new rows, survival curves, and stable selections."""
