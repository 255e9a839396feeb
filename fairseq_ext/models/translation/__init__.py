"""Translation models, which score lists, generate them and learn from them."""
