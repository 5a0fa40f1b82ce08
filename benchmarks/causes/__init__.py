"""Whether an alert names what is wrong with texts and images, and how urgent it is."""
