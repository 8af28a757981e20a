//! Pushing and pulling where the registry wants tokens, or a gateway stands in the way.

use std::io::{BufReader, Write};
use std::sync::{Arc, Mutex};

use crate::support::gateway::{Action, Gateway, Request, Traffic, answer, read_head};
use crate::support::servers::{Registry, listen};
use crate::support::tokens::{PASSWORD, TokenService, login};
use crate::support::{Project, fixtures, wait_until};

const MB: u64 = 1_000_000;

/// With a layer of `size` bytes that do not compress.
fn project(size: u64) -> Project {
    Project::tiny(&format!(
        r#"layers:
  noise: {{prefix: /opt/noise, run: "head -c {size} /dev/urandom >$PREFIX/noise"}}
bench:
  suites: [{{name: there, command: ls /opt/noise/noise, launcher: none}}]"#
    ))
    .with_env("DOCKER_CONFIG", "docker")
}

/// A registry that wants tokens, and a project that is logged in to it.
fn with_tokens() -> (TokenService, Registry, Project) {
    let tokens = TokenService::start();
    let (registry, project) = (Registry::with_tokens(&tokens), project(1000));
    project.write(
        "docker/config.json",
        login(&registry.address, "ci", PASSWORD),
    );
    (tokens, registry, project)
}

fn count(traffic: &Traffic, words: &[&str]) -> usize {
    let requests = traffic.requests.iter();
    requests.filter(|request| has(request, words)).count()
}

fn has(request: &Request, words: &[&str]) -> bool {
    words.iter().all(|word| request.line.contains(word))
}

#[test]
fn a_new_repository_takes_a_push_and_its_blobs_are_mounted_elsewhere() {
    let (_tokens, registry, project) = with_tokens();
    let address = &registry.address;
    project
        .run(&format!(
            "push r.yaml {address}/first:1 --cache-to {address}/cache"
        ))
        .code(0)
        .never_says("warning");
    let second = project.json(&format!("push r.yaml {address}/second:1"));
    assert_eq!(second["transfer"]["mounted_blobs"], 2);
    project.forget();
    project.run(&format!("run {address}/second:1")).code(0);
    project.forget();
    assert!(
        project
            .built(&format!("--cache {address}/cache"))
            .is_empty()
    );
}

#[test]
fn a_login_that_may_not_push_is_found_before_the_build() {
    let (_tokens, registry, project) = with_tokens();
    project.edit("r.yaml", "head -c", "exit 1; head -c");
    let push = format!("push r.yaml {}/tool:1", registry.address);
    for (user, password) in [("reader", PASSWORD), ("ci", "stale")] {
        project.write(
            "docker/config.json",
            login(&registry.address, user, password),
        );
        project
            .run(&push)
            .code(4)
            .says("refused access")
            .says("is current")
            .never_says(password);
    }
    project.write("docker/config.json", "{}");
    project
        .run(&push)
        .code(4)
        .says("there is no login for it here");
}

#[test]
fn a_token_service_that_is_down_is_tried_again_and_then_named() {
    let (tokens, registry, project) = with_tokens();
    let push = format!("push r.yaml {}/tool:1", registry.address);
    tokens.rules.lock().unwrap().outages = 1;
    project.run(&push).code(0);
    tokens.rules.lock().unwrap().outages = 100;
    project
        .run(&push)
        .code(4)
        .says("token service: it answered 503")
        .never_says("docker login");
}

#[test]
fn a_token_and_its_password_may_expire_during_a_push() {
    let (tokens, registry, project) = with_tokens();
    let (rules, config) = (tokens.rules.clone(), project.path("docker/config.json"));
    let gateway = Gateway::start(&registry.address, move |request, traffic| {
        let upload = ["PUT", "/blobs/"];
        if !has(request, &upload) || count(traffic, &upload) > 0 {
            return Action::Pass;
        }
        let mut rules = rules.lock().unwrap();
        let text = std::fs::read_to_string(&config).unwrap();
        std::fs::write(&config, login(text.split('"').nth(3).unwrap(), "ci", "new")).unwrap();
        rules.password = "new".to_owned();
        Action::Answer("401 Unauthorized")
    });
    project.write(
        "docker/config.json",
        login(&gateway.address, "ci", PASSWORD),
    );
    let push = format!("push r.yaml {}/tool:1 -j 1", gateway.address);
    project.run(&push).code(0);
    assert_eq!(tokens.rules.lock().unwrap().password, "new");

    tokens.rules.lock().unwrap().expired_tokens = 1;
    project.run(&push).code(0);
}

#[test]
fn the_logins_of_podman_and_apptainer_are_read() {
    let (_tokens, registry, project) = with_tokens();
    project.sh("mkdir -p run/containers; mv docker/config.json run/containers/auth.json; cp run/containers/auth.json docker-config.json");
    let push = format!("\"$ROCSTACK\" push r.yaml {}/tool:1", registry.address);
    project.sh(&format!(
        "XDG_RUNTIME_DIR=$PWD/run {push}; APPTAINER_CONFIGDIR=$PWD {push}"
    ));
}

#[test]
fn a_base_is_pulled_with_any_password() {
    let (_tokens, registry, project) = with_tokens();
    let base = format!("{}/base:1", registry.address);
    project.run(&format!("push r.yaml {base}")).code(0);
    project.forget();
    project.edit(
        "r.yaml",
        &format!("rootfs: {:?}", fixtures::tiny_base()),
        &format!("image: '{base}'"),
    );
    project.edit("r.yaml", "prefix: /opt/noise", "prefix: /opt/more");
    project.run("run r.yaml").code(0);
    project.forget();
    project.sh(&format!("docker rmi {base}"));
}

#[test]
fn a_registry_that_goes_silent_ends_every_command() {
    let registry = Registry::start();
    let project = project(1000).with_env("ROCSTACK_SILENCE_LIMIT", "2s");
    let gateway = Gateway::start(&registry.address, |request, _| {
        if request.line == "GET /v2/" {
            Action::Pass
        } else {
            Action::Stall
        }
    });
    let name = format!("{}/tool", gateway.address);
    for (command, code) in [
        ("push r.yaml", 4),
        ("run", 4),
        ("build r.yaml --cache", 0),
        ("build r.yaml --cache-to", 0),
    ] {
        project
            .run(&format!("{command} {name}"))
            .code(code)
            .says("no answer for");
    }
}

#[test]
fn a_wait_that_the_registry_asks_for_is_kept() {
    let (registry, project) = (Registry::start(), project(1000));
    // A client that ignored the header would have given up after four tries.
    let gateway = Gateway::start(&registry.address, |request, traffic| {
        if has(request, &["PUT", "/manifests/never"]) {
            Action::Answer("429 Too Many Requests\r\nRetry-After: 3600")
        } else if has(request, &["PUT", "/manifests/1"])
            && count(traffic, &["PUT", "/manifests/1"]) < 5
        {
            Action::Answer("429 Too Many Requests\r\nRetry-After: 1")
        } else {
            Action::Pass
        }
    });
    let push = format!("push r.yaml {}/tool", gateway.address);
    project.run(&format!("{push}:1")).code(0);
    project
        .run(&format!("{push}:never"))
        .code(4)
        .says("left alone for 1h");
}

#[test]
fn an_immutable_tag_and_a_refused_sbom_do_not_fail_a_push() {
    let (registry, project) = (Registry::start(), project(1000));
    let gateway = Gateway::start(&registry.address, |request, traffic| {
        let tagging = ["PUT", "/manifests/1"];
        if has(request, &tagging) && count(traffic, &tagging) > 0 {
            Action::Answer("412 Precondition Failed")
        } else if has(request, &["PUT", "/manifests/sha256"]) {
            Action::Answer("400 Bad Request")
        } else {
            Action::Pass
        }
    });
    let name = format!("{}/tool:1", gateway.address);
    for _ in 0..2 {
        project
            .run(&format!("push r.yaml {name}"))
            .code(0)
            .says("warning")
            .says("400");
    }
    project.edit("r.yaml", "1000", "1001");
    project
        .run(&format!("push r.yaml {name}"))
        .code(4)
        .says("412");
}

#[test]
fn a_layer_that_landed_behind_a_timeout_is_not_sent_again() {
    let (registry, project) = (Registry::start(), project(20 * MB));
    let gateway = Gateway::start(&registry.address, |request, _| {
        if request.length > 10 * MB {
            Action::AnswerLate("504 Gateway Timeout")
        } else {
            Action::Pass
        }
    });
    project
        .run(&format!("push r.yaml {}/tool:1", gateway.address))
        .code(0);
    let traffic = gateway.take_traffic();
    assert_eq!(
        traffic
            .requests
            .iter()
            .filter(|request| request.length > 19 * MB)
            .count(),
        1
    );
    assert_eq!(count(&traffic, &["PATCH"]), 0);
}

#[test]
fn a_registry_that_takes_no_chunks_gets_the_layer_whole() {
    let (registry, project) = (Registry::start(), project(70 * MB));
    let gateway = Gateway::start(&registry.address, |request, _| {
        if has(request, &["PATCH"]) {
            Action::Answer("405 Method Not Allowed")
        } else {
            Action::Pass
        }
    });
    project
        .run(&format!("push r.yaml {}/tool:1", gateway.address))
        .code(0);
    assert_eq!(count(&gateway.take_traffic(), &["PATCH"]), 1);
}

#[test]
fn a_gateway_that_takes_only_small_requests_gets_smaller_chunks() {
    let (registry, project) = (Registry::start(), project(30 * MB));
    let gateway = Gateway::start(&registry.address, |request, _| {
        if request.length > 6 * MB {
            Action::Answer("413 Content Too Large")
        } else {
            Action::Pass
        }
    });
    project
        .run(&format!("push r.yaml {}/tool:1", gateway.address))
        .code(0);
    project.forget();
    project
        .run(&format!("run {}/tool:1", gateway.address))
        .code(0);
}

/// `scripts/test publishing` runs this with 2 GB.
#[test]
fn slow_a_large_layer_gets_through_cuts_and_drops_without_starting_again() {
    let size =
        std::env::var("ROCSTACK_TEST_LAYER_MB").map_or(240, |text| text.parse().unwrap()) * MB;
    let project = project(size);
    let assert_is_thrifty = |what: &str, bytes: u64| {
        let ratio = bytes as f64 / size as f64;
        println!("{what}: {ratio:.3} times the layer's size");
        assert!((1.0..=1.3).contains(&ratio));
    };

    let registry = Registry::start();
    let cutting = Gateway::start(&registry.address, |request, _| {
        if request.length > 100 * MB {
            Action::CutRequest(100 * MB)
        } else {
            Action::CutAnswer(100 * MB)
        }
    });
    project
        .run(&format!("push r.yaml {}/tool:1", cutting.address))
        .code(0);
    assert_is_thrifty("push, cut at 100 MB", cutting.take_traffic().received);

    let other = Registry::start();
    let mut drops = 0;
    let dropping = Gateway::start(&other.address, move |request, traffic| {
        let is_due = drops < 3 && traffic.received >= size / 5 * (drops + 1);
        if is_due && has(request, &["PATCH"]) {
            drops += 1;
            return Action::CutRequest(request.length / 4);
        }
        Action::Pass
    });
    project
        .run(&format!("push r.yaml {}/tool:1", dropping.address))
        .code(0);
    let traffic = dropping.take_traffic();
    assert_eq!(count(&traffic, &["GET", "/blobs/uploads/"]), 3);
    assert_is_thrifty("push, dropped three times", traffic.received);

    project.forget();
    project
        .run(&format!("run {}/tool:1", cutting.address))
        .code(0);
    let mut sent = 0;
    wait_until("the gateway has counted the last answer", || {
        sent += cutting.take_traffic().sent;
        sent >= size
    });
    assert_is_thrifty("pull, cut at 100 MB", sent);
}

/// A gateway that sends on to `storage` the requests that `is_sent_on` picks, and wants a password for all others.
fn redirecting(registry: &Registry, storage: &str, is_sent_on: fn(&Request) -> bool) -> Gateway {
    let redirect: &str = format!("307 Elsewhere\r\nLocation: http://{storage}/first").leak();
    Gateway::start(&registry.address, move |request, _| {
        if is_sent_on(request) {
            Action::Answer(redirect)
        } else if request.head.to_lowercase().contains("authorization: basic") {
            Action::Pass
        } else {
            Action::Answer("401 Unauthorized\r\nWWW-Authenticate: Basic realm=\"r\"")
        }
    })
}

#[test]
fn the_target_of_a_redirect_never_gets_the_password() {
    let (registry, project) = (Registry::start(), project(1000));
    project
        .run(&format!("push r.yaml {}/a:1", registry.address))
        .code(0);
    let heard = Arc::new(Mutex::new(String::new()));
    let log = heard.clone();
    let storage = listen(move |client| {
        let Some(request) = read_head(&mut BufReader::new(&client)) else {
            return;
        };
        *log.lock().unwrap() += &request.head.to_lowercase();
        let own = client.local_addr().unwrap();
        let status = match request.line.as_str() {
            "GET /first" => "307 Elsewhere\r\nLocation: /second".to_owned(),
            _ => format!("401 Who\r\nWWW-Authenticate: Bearer realm=\"http://{own}/token\""),
        };
        let _ = answer(&client, &status, "");
    });
    let choices: [fn(&Request) -> bool; 2] = [
        |request| request.line.contains("/blobs/"),
        |request| request.line.contains("/blobs/") || request.line == "GET /v2/",
    ];
    for is_sent_on in choices {
        let gateway = redirecting(&registry, &storage, is_sent_on);
        project.write(
            "docker/config.json",
            login(&gateway.address, "ci", PASSWORD),
        );
        let ran = project.run(&format!("inspect {}/a:1", gateway.address));
        let heard = std::mem::take(&mut *heard.lock().unwrap());
        assert!(
            heard.contains("/second") && !heard.contains("authorization"),
            "{heard}"
        );
        ran.code(4).says(&format!("on to http://{storage}"));
    }
}

#[test]
fn a_pull_stops_at_a_layers_stated_size() {
    let (registry, project) = (Registry::start(), project(1000));
    project
        .run(&format!("push r.yaml {}/a:1", registry.address))
        .code(0);
    project.forget();
    let storage = listen(|mut client| {
        read_head(&mut BufReader::new(&client));
        let _ = write!(client, "HTTP/1.1 200 OK\r\n\r\n");
        for _ in 0..100 {
            let _ = client.write_all(&[0; MB as usize]);
        }
    });
    let redirect: &str = format!("307 Elsewhere\r\nLocation: http://{storage}/").leak();
    // The first blob to be asked for is the config.
    let gateway = Gateway::start(&registry.address, move |request, traffic| {
        if has(request, &["/blobs/"]) && count(traffic, &["/blobs/"]) > 0 {
            Action::Answer(redirect)
        } else {
            Action::Pass
        }
    });
    project
        .run(&format!("exec {}/a:1 -- true", gateway.address))
        .code(4)
        .says("it has more than");
}

#[test]
fn an_upload_that_the_registry_refuses_late_is_begun_again_and_then_sent_whole() {
    let (registry, project) = (Registry::start(), project(68 * MB));
    let mut refusals = vec!["400 Bad Request", "404 Not Found"];
    let gateway = Gateway::start(&registry.address, move |request, before| {
        let has_chunks = count(before, &["PATCH"]) > 2 * (2 - refusals.len()) + 1;
        let upload = request.line.split(['?', ' ']).nth(1).unwrap();
        let is_chunked = count(before, &["PATCH", upload]) > 0;
        if has(request, &["PUT"]) && has_chunks && is_chunked {
            return Action::Answer(refusals.pop().unwrap());
        }
        Action::Pass
    });
    let push = format!("push r.yaml {}/a:1 --compression zstd", gateway.address);
    project.run(&push).code(0);
    let traffic = gateway.take_traffic();
    assert_eq!(count(&traffic, &["PATCH"]), 4);
    assert!(
        traffic
            .requests
            .iter()
            .any(|request| request.length > 68 * MB)
    );
}

#[test]
fn a_registry_that_stores_other_bytes_fails_the_push() {
    let (registry, project) = (Registry::start(), project(1000));
    let other = "201 Created\r\nDocker-Content-Digest: sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
    for part in ["/blobs/uploads/", "/manifests/"] {
        let gateway = Gateway::start(&registry.address, move |request, _| {
            if has(request, &["PUT", part]) {
                Action::Answer(other)
            } else {
                Action::Pass
            }
        });
        let ran = project.run(&format!("push r.yaml {}/a:1", gateway.address));
        ran.code(4).says("has stored");
    }
    let gateway = Gateway::start(&registry.address, |request, _| {
        if has(request, &["PUT", "/manifests/"]) {
            Action::Answer("201 Created")
        } else {
            Action::Pass
        }
    });
    let ran = project.run(&format!("push r.yaml {}/a:1", gateway.address));
    ran.code(4).says("does not have the manifest");
}

#[test]
fn a_blob_may_take_longer_to_begin_than_any_other_answer() {
    let (registry, project) = (Registry::start(), project(1000));
    project
        .run(&format!("push r.yaml {}/a:1", registry.address))
        .code(0);
    let slow = Gateway::start(&registry.address, |request, _| {
        if has(request, &["GET", "/blobs/sha256"]) {
            std::thread::sleep(std::time::Duration::from_secs(4));
        }
        Action::Pass
    });
    let project = project.with_env("ROCSTACK_SILENCE_LIMIT", "24s");
    project
        .run(&format!("inspect {}/a:1", slow.address))
        .code(0);
}

#[test]
fn a_cache_entry_is_a_valid_image_and_many_packages_fit_a_manifest() {
    let registry = Registry::start();
    let project = Project::tiny(
        r#"layers:
  system:
    run: |
      mkdir -p /var/lib/dpkg; printf 'ID=ubuntu\nVERSION_ID="24.04"\n' >/etc/os-release
      for n in $(seq 5000); do
        printf 'Package: lib%s\nStatus: install ok installed\nSource: whole (2:1)\nVersion: 1\nArchitecture: all\n\n' $n
      done >/var/lib/dpkg/status"#,
    );
    let at = &registry.address;
    project
        .run(&format!("push r.yaml {at}/a:1 --cache-to {at}/cache"))
        .code(0);
    let skopeo = "skopeo inspect --tls-verify=false";
    assert!(
        project
            .sh(&format!("{skopeo} --raw docker://{at}/a:1"))
            .len()
            < 250_000
    );
    let key = project.json("build r.yaml")["layers"][0]["key"].clone();
    let tag = key.as_str().unwrap().replace("sha256:", "v1-");
    let config = project.sh(&format!(
        "{skopeo} --config --raw docker://{at}/cache:{tag}"
    ));
    assert!(
        ["diff_ids", "architecture", "linux"]
            .iter()
            .all(|word| config.contains(word))
    );

    let sbom = project.run(&format!("inspect {at}/a:1 --sbom")).code(0);
    let system = sbom.json()["packages"][1].clone();
    assert!(system["name"] == "ubuntu" && system["versionInfo"] == "24.04");
    sbom.says("pkg:deb/ubuntu/lib5000@1?arch=all&distro=ubuntu-24.04&upstream=whole%402%3A1")
        .says("built package from: whole 2:1");
}
