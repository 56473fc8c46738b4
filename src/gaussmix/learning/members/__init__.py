"""The mixtures that are averaged: their views of the table, their fitting and their answers."""
