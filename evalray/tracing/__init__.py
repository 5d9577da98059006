"""OpenTelemetry spans, routed to the case that made them and mapped to a Session."""
