"""The patterns that settings must match, and each in words for an error."""

TOPIC_NAME = r"^[A-Za-z0-9][A-Za-z0-9._-]*$"
ADDRESS = r"^.+:\d{1,5}$"

IN_WORDS = {
    TOPIC_NAME: "use only ASCII letters, digits, '.', '_' and '-', starting with a letter or digit",
    ADDRESS: "give it as HOST:PORT, such as 127.0.0.1:8080",
}
