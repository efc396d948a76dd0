"""Exports as logic programs: Prolog, ASP, recognizers and OTTR."""
