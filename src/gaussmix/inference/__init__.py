"""What follows from a fit and its rows: standard errors, checks of fit, three-step analysis and multiple imputation."""
