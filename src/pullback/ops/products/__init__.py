"""Matrix products, and contractions that come down to them."""
