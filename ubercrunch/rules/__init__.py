"""Horn rules: mining candidates, scoring them on the data, and selecting those that shorten a description."""
