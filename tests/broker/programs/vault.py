import json
from pathlib import Path

from redis.credentials import CredentialProvider


class Provider(CredentialProvider):
    def get_credentials(self):
        text = Path("login.json").read_text()
        if text.startswith("sealed"):
            raise RuntimeError(text)
        return json.loads(text)


provider = Provider()
