"""The kinds of defect that are mended, by their names in a record's `filled_in`."""

from enum import StrEnum


class Defect(StrEnum):
    OPENING_EVENTS = "opening_events"
    CLOSING_EVENTS = "closing_events"
    DELTAS = "deltas"
    INDEXES = "indexes"
    IDS = "ids"
    ITEM_FIELDS = "item_fields"
    RESPONSE_FIELDS = "response_fields"
    USAGE = "usage"
    FINAL_OUTPUT = "final_output"
    SEQUENCE_NUMBERS = "sequence_numbers"
    PINGS = "pings"
    EVENT_NAMES = "event_names"
    STRAY_EVENTS = "stray_events"
    JSON_REPLY = "json_reply"
