"""The mathematics behind the models' verbs."""
