"""How an archive is stored: its files, their encryption, and changes to them."""
