"""Certificates and passwords for a cluster with TLS and logins."""

ADMIN_PASSWORD = "the password of admin"


def secure_flags(world):
    """Makes the files with the commands of docs/tls.md, and gives the flags for `World.start_cluster`."""
    new_key = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"]
    world.run([*new_key, "-days", 3650, "-subj", "/CN=Logmill CA", "-keyout", "ca.key", "-out", "ca.pem"])
    world.run([*new_key, "-days", 365, "-subj", "/CN=node", "-CA", "ca.pem", "-CAkey", "ca.key",
               "-addext", "basicConstraints=CA:FALSE", "-addext", f"subjectAltName=IP:{world.host}",
               "-keyout", "node.key", "-out", "node.pem"])
    (world.directory / "admin-password").write_text(ADMIN_PASSWORD + "\n")
    return {
        "serve_flags": ["--tls-cert", "node.pem", "--tls-key", "node.key", "--peer-ca", "ca.pem",
                        "--admin-password-file", "admin-password"],
        "client_flags": ["--tls-ca", "ca.pem", "--user", "admin", "--password-file", "admin-password"],
    }
