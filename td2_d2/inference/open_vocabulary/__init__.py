"""Classes and predicates that the user names in words."""
