"""Shows a report on some plans: as text, as data, as a picture, or as a page to explore."""
