"""Users' text, kept as text."""

import re


def markdown(text: str) -> str:
    """Character references for punctuation: MLflow's and Evidently's dialects disagree on backslashes."""
    return re.sub(r"[\\`*_{}\[\]<>()#+!|~&$:@=]", lambda mark: f"&#{ord(mark[0])};", " ".join(text.split()))
