"""TLS for a client, from the environment."""

import os
import ssl

from .errors import LagwiseError


def tls_context(prefix: str, password: str) -> ssl.SSLContext:
    """By the variables CAFILE, CERTFILE, KEYFILE and `password`, each after `prefix`."""
    authority, certificate, key = (os.environ.get(f"{prefix}_{name}FILE") or None for name in ("CA", "CERT", "KEY"))
    try:
        context = ssl.create_default_context(cafile=authority)
        if authority:
            # Since 3.13 Python demands extensions that private authorities, such as Strimzi's, leave out.
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if certificate:
            context.load_cert_chain(certificate, key, os.environ.get(f"{prefix}_{password}", ""))
    except OSError as error:
        raise LagwiseError(f"cannot load {prefix}_CAFILE, _CERTFILE or _KEYFILE (with _{password}): {error}") from None
    return context
