"""How sure a fit is: the bootstrap, multiple imputation and pooling."""
