"""From events to tables. Every rule about a run is derived here, once."""
