"""One slice of a run: its options, its steps, and the saves between them."""
