"""The HTML report. The `report*` modules collect its data, and the scripts in `page/` render it in the browser."""
