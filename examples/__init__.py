"""Programs that show the library in use. The tests run them."""
