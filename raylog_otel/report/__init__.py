"""The HTML report: the data of a page, and the file that shows it."""
