"""`sdrm fit`: a scaling law from a table of training runs."""
