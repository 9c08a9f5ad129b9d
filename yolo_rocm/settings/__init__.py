"""What the user asked for, checked, in one record for each part that reads it."""
