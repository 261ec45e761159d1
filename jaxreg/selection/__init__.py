"""Choosing the penalty: cross-validation, leave-one-out and information criteria."""
