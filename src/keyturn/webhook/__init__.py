"""`keyturn webhook`: the HTTPS server that the API server asks about each write, and that answers by the policies.

`run.serve` runs it, with the certificate of `tls.TlsFiles`. `server` speaks HTTP, and `reviews` turns an
AdmissionReview into its answer.
"""

__all__ = ["run", "tls"]
