"""From run folders to a page, a table and figures. Nothing here needs torch."""
