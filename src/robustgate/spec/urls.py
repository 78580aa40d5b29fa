"""The URLs that a config file may give in place of a path."""

from typing import Annotated

from pydantic import AfterValidator, Field

from robustgate.storage.credentials import hide_credentials


def is_url(text: str) -> bool:
    return "://" in text


def _refuse_credentials(text: str) -> str:
    if (shown := hide_credentials(text)) != text:
        raise ValueError(
            f"has credentials in its URL ({shown}), which git, DVC and the results would keep. Put "
            "them in an environment variable, and write https://user:$PASSWORD@host/path or "
            "https://host/path?$QUERY."
        )
    return text


# A source of data or weights, in a file that is committed.
SourceText = Annotated[str, Field(min_length=1), AfterValidator(_refuse_credentials)]
