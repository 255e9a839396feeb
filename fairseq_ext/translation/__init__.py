"""Translation models, which score lists and generate them."""
