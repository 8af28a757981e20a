//! Certificates, proxies and credential helpers, which must be taken as the docker command takes them.

use std::sync::{Arc, Mutex};

use crate::support::Project;
use crate::support::gateway::{Action, Gateway, answer};
use crate::support::servers::{Registry, engine_over_tcp, listen, request_head};

const NEW: &str = "openssl req -x509 -newkey rsa:2048 -nodes -days 2";
const REACHED: &str = "the registry has no";

#[test]
fn a_self_signed_registry_is_trusted_by_its_own_file_and_gets_the_clients_pair() {
    let home = Project::new();
    home.sh(&format!(
        "{NEW} -subj /CN=registry -addext subjectAltName=IP:127.0.0.1 -keyout tls.key -out tls.crt
        {NEW} -subj /CN=registry -addext subjectAltName=IP:127.0.0.1 -keyout other.key -out other.crt
        {NEW} -subj /CN=client -keyout client.key -out client.cert"
    ));
    let tls = ", tls: {certificate: tls.crt, key: tls.key, clientcas: [client.cert]}";
    let registry = Registry::with(home, tls, "");
    let (home, address) = (registry.home.path(""), &registry.address);
    let project = Project::new().with_env("DOCKER_CONFIG", "docker");
    let inspect =
        |host: &str, flags: &str| project.run(&format!("inspect {host}/a:1 {flags}")).code(4);
    let by_name = address.replace("127.0.0.1", "localhost");
    project.sh(&format!(
        "for host in {address} {by_name}; do mkdir -p docker/certs.d/$host; cp {home:?}/client.* docker/certs.d/$host; done"
    ));
    inspect(address, "").says("--registry-ca");
    inspect(address, &format!("--registry-ca {home:?}/other.crt")).never_says(REACHED);
    inspect(address, &format!("--registry-ca {home:?}/tls.crt")).says(REACHED);
    inspect(&by_name, &format!("--registry-ca {home:?}/tls.crt")).says("not valid for name");
    project.sh(&format!(
        "cp {home:?}/tls.crt docker/certs.d/{address}/any-name.crt"
    ));
    inspect(address, "").says(REACHED);
}

#[test]
fn only_a_host_beyond_loopback_goes_to_the_proxy() {
    let (registry, asked) = (Registry::start(), Arc::new(Mutex::new(Vec::new())));
    let lines = asked.clone();
    let proxy = listen(move |client| {
        lines
            .lock()
            .unwrap()
            .extend(request_head(&client).into_iter().take(1));
        let _ = answer(&client, "404 Not Found", "");
    });
    let project = Project::new()
        .with_env("HTTP_PROXY", &proxy)
        .with_env("HTTPS_PROXY", &proxy)
        .with_env("NO_PROXY", "registry.test:1")
        .with_env("ALL_PROXY", "socks5://127.0.0.1:1");
    project
        .run(&format!("inspect {}/a:1", registry.address))
        .says(REACHED);
    assert_eq!(*asked.lock().unwrap(), [""; 0]);
    project
        .run("inspect registry.test:2/a:1 --plain-http registry.test:2")
        .says(REACHED);
    assert_eq!(
        asked.lock().unwrap()[0],
        "GET http://registry.test:2/v2/ HTTP/1.1"
    );
}

#[test]
fn an_engine_over_tcp_is_plain_unless_tls_is_asked_for() {
    let engine = engine_over_tcp();
    let project = Project::new()
        .with_env("DOCKER_HOST", &engine)
        .with_env("DOCKER_TLS_VERIFY", "");
    project.run("doctor").says(&format!("at {engine}"));
    let project = Project::new().with_env("DOCKER_TLS_VERIFY", "0");
    project
        .run(&format!("doctor --hosts {engine}"))
        .says(&format!("at {engine}"));
}

#[test]
fn a_credential_helpers_trouble_shows_once_a_login_is_needed() {
    let registry = Registry::start();
    let refusal = "401 Unauthorized\r\nWWW-Authenticate: Basic realm=\"r\"";
    let closed = Gateway::start(&registry.address, move |_, _| Action::Answer(refusal));
    let project = Project::new().with_env("DOCKER_CONFIG", "docker");
    project.write("docker/config.json", r#"{"credsStore": "cloud"}"#);
    let inspect = |address: &str| {
        let script = format!(
            "PATH=$PWD:$PATH $ROCSTACK inspect {address}/a:1 2>&1 | xargs -d '\\n' || true"
        );
        project.sh(&script)
    };
    assert!(inspect(&registry.address).contains(REACHED));
    assert!(inspect(&closed.address).contains("docker-credential-cloud"));
    for (says, expected) in [
        ("expired-token >&2", "expired-token"),
        ("credentials not found in native keychain", "docker login"),
    ] {
        project.write(
            "docker-credential-cloud",
            format!("#!/bin/sh\ncat >/dev/null; echo {says}; exit 1"),
        );
        project.sh("chmod +x docker-credential-cloud");
        let said = inspect(&closed.address);
        assert!(said.contains(expected), "{said}");
    }
}

#[test]
fn a_proxys_password_does_not_ship() {
    let recipe = "layers: {a: {prefix: /opt/a, network: true, run: echo $HTTPS_PROXY >$PREFIX/a}}";
    for proxy in [
        "http://me:Secret12345@127.0.0.1:1",
        "me:lowercase@127.0.0.1:1",
    ] {
        let project = Project::tiny(recipe).with_env("HTTPS_PROXY", proxy);
        project
            .run("build r.yaml")
            .code(3)
            .says("a password or a token");
    }
}
