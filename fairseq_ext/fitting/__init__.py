"""`fit`: the whole way from a folder of lists to weights and a verdict."""
