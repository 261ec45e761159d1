"""What every kind of result shares: names, predictions, precision and printing."""
