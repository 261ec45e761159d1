"""The race at defaults: one call of each library, as a user would make it."""
