"""`evalray view`: a read-only server for the pages of `evalray.reports.html`."""
