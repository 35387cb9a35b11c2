"""A person's mail folders, local or on an IMAP server, behind one interface."""
