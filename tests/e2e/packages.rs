//! Real apt, against a signed repository on loopback.

use crate::support::servers::Files;
use crate::support::{Project, fixtures};

/// Makes `version` of the package `greeting` the only one in `www`.
fn publish(project: &Project, version: &str) {
    project.sh(&format!(
        r#"export GNUPGHOME=$PWD/gnupg; rm -rf www/pool deb; mkdir -p www/pool www/dists/stable/main/binary-all deb/{{DEBIAN,usr/share}}
        [ -d gnupg ] || {{ mkdir -m 700 gnupg; for key in signer other; do gpg -q --batch --passphrase '' --quick-gen-key $key; gpg -a --export $key >www/$key.asc; done; }}
        printf 'Package: greeting\nVersion: {version}\nArchitecture: all\nMaintainer: none\nDescription: test\n' >deb/DEBIAN/control
        echo {version} >deb/usr/share/greeting; chmod -R u=rwX,go=rX deb; dpkg-deb -Zgzip --root-owner-group -b deb www/pool; cd www
        apt-ftparchive packages pool >Packages; apt-ftparchive -o APT::FTPArchive::Release::Suite=stable release . >../Release
        gpg --yes -u signer --clearsign -o InRelease ../Release; gpgconf --kill all"#
    ));
}

#[test]
fn packages_are_pinned_and_a_dropped_one_is_explained() {
    let mut project = fixtures::quickstart();
    // The base comes from the shared store as a cache would give it, and nothing else does.
    project.write("r.yaml", "base: {debian: trixie}");
    project.built("--cache-to cache");
    project.store = project.path("../store");
    let project = project.with_env("ROCSTACK_CACHE", "cache");

    publish(&project, "1.0");
    let server = Files::serve(project.path("www"));
    let recipe = format!(
        "base: {{debian: trixie}}\nlayers:\n  a:\n    packages: [greeting]\n    repositories: [{{url: '{0}', suite: ./, key: {{url: '{0}/other.asc'}}, priority: 600}}]",
        server.url
    );
    project.write("r.yaml", &recipe);
    project.run("build r.yaml").code(4).says("not signed");
    project.edit("r.yaml", "other.asc", "signer.asc");
    let digest = project.digest("");
    assert_eq!(
        project.inside(
            "--offline --locked",
            "cat /usr/share/greeting; ls /etc/apt/sources.list.d /var/log/dpkg.log 2>/dev/null || true"
        ),
        "1.0\n/etc/apt/sources.list.d:"
    );
    assert!(!project.read("r.lock").contains("://"));
    let with_both_keys = |first: &str, second: &str| {
        let repository = |key| {
            format!(
                "{{url: '{0}', suite: ./, key: {{url: '{0}/{key}.asc'}}}}",
                server.url
            )
        };
        let layer = format!(
            "{{packages: [greeting], repositories: [{}, {}]}}",
            repository(first),
            repository(second)
        );
        project.write(
            "keys.yaml",
            format!("base: {{debian: trixie}}\nlayers: {{a: {layer}}}"),
        );
        project.run("lock keys.yaml").code(0);
    };
    with_both_keys("other", "signer");
    // The lists that one layer has fetched do not vouch for another's key.
    let (_, layer) = recipe.split_once("  a:").unwrap();
    project.write(
        "two.yaml",
        format!("{}\n  b:{layer}", project.read("r.yaml")),
    );
    project
        .run("lock two.yaml")
        .code(4)
        .says("apt cannot read its repositories");
    assert_eq!(project.leftovers(), [""; 0]);
    assert_eq!(
        project.json("verify r.yaml --layer a --offline")["reproducible"],
        true
    );

    project.sh("cp -r www snapshot");
    publish(&project, "2.0");
    project.forget();
    project
        .run("build r.yaml")
        .code(4)
        .says("no longer has greeting 1.0")
        .says("keep these versions by adding `--apt-mirror ")
        .says("lock --update");
    assert_eq!(
        project.digest(&format!(
            "--apt-mirror {}",
            Files::serve(project.path("snapshot")).url
        )),
        digest
    );
    project.run("lock r.yaml --update a").code(0);
    project
        .run("plan r.yaml")
        .code(0)
        .says("packages: greeting changed");
    assert_eq!(project.inside("--locked", "cat /usr/share/greeting"), "2.0");
}

#[test]
fn packages_need_a_base_with_apt() {
    Project::tiny("layers: {a: {packages: [make]}}")
        .run("build r.yaml")
        .code(2)
        .says("the base has no apt");
}

#[test]
fn a_debian_source_is_its_upstream_tarball() {
    let project = fixtures::quickstart();
    project.write("r.yaml", "base: {debian: trixie}\nlayers: {a: {prefix: /opt/a, sources: {s: {debian: rccl}}, run: 'ls >$PREFIX/files'}}");
    let files = project.inside("", "cat /opt/a/files");
    assert!(
        files.contains("CMakeLists.txt") && !files.contains("debian"),
        "{files}"
    );
}

#[test]
fn a_second_suite_of_the_mirror_needs_only_its_name() {
    let project = fixtures::quickstart();
    let layer = |repositories: &str, source: &str| {
        format!(
            "{{prefix: /opt/a, repositories: [{repositories}], sources: {{s: {{debian: {source}}}}}, run: 'true'}}"
        )
    };
    let version = |layer: &str| {
        project.write(
            "r.yaml",
            format!("base: {{debian: trixie}}\nlayers: {{a: {layer}}}"),
        );
        project.json("inspect r.yaml")["stack"]["layers"][0]["sources"][0]["version"].clone()
    };
    assert!(
        version(&layer("{suite: bookworm}", "zlib/bookworm"))
            .as_str()
            .unwrap()
            .starts_with("1.2.13")
    );
    assert!(!project.read("r.lock").contains("://"));
    project.write(
        "r.yaml",
        format!(
            "base: {{debian: trixie}}\nlayers: {{a: {}}}",
            layer("{suite: a, url: 'http://a'}", "b")
        ),
    );
    project
        .run("plan r.yaml")
        .code(2)
        .says("both `url` and `key`, or neither");
}

#[test]
fn slow_a_pin_follows_the_scripts_beneath_it() {
    let project = fixtures::quickstart();
    let set_script = |script: &str| {
        let layers =
            format!("{{low: {{run: '{script}'}}, top: {{needs: [low], packages: [tzdata]}}}}");
        project.write(
            "r.yaml",
            format!("base: {{debian: trixie}}\nlayers: {layers}"),
        );
    };
    // A lock of the first release, whose pin knows nothing of the script.
    project.write(
        "r.yaml",
        "base: {debian: trixie}\nlayers: {top: {packages: [tzdata]}}",
    );
    project.run("lock r.yaml").code(0);
    let older = project
        .read("r.lock")
        .replace("\"covers_scripts\": true,", "");
    assert!(!older.contains("covers_scripts"));
    project.write("r.lock", &older);
    set_script("true");
    project.run("build r.yaml --locked").code(0);
    set_script("dpkg --purge tzdata");
    project
        .run("build r.yaml --locked")
        .code(2)
        .says("no packages pin for tzdata");

    set_script("true");
    project.run("build r.yaml").code(0).never_says("asking apt");
    set_script("dpkg --purge tzdata");
    project.run("build r.yaml --locked").code(2);
    project.inside("", "test -e /usr/share/zoneinfo/UTC");
}

/// Adds a package to the flat repository `www/FOLDER`, which `www/key.asc` signs. All have the same Release fields.
/// The package has the file `/usr/share/NAME-ARCH`, which holds the folder's name.
fn add_package(project: &Project, folder: &str, package: &str, postinst: &str) {
    project.write("postinst", format!("#!/bin/sh -e\n{postinst}\n"));
    project.sh(&format!(
        r#"read -r name version arch <<<'{package}'; export GNUPGHOME=$PWD/gnupg; rm -rf deb; mkdir -p www/{folder} deb/{{DEBIAN,usr/share}}
        [ -d gnupg ] || {{ mkdir -m 700 gnupg; gpg -q --batch --passphrase '' --quick-gen-key signer ed25519; gpg -a --export >www/key.asc; }}
        printf '%s\n' "Package: $name" "Version: $version" "Architecture: $arch" 'Multi-Arch: same' 'Maintainer: none' 'Description: test' >deb/DEBIAN/control
        install postinst deb/DEBIAN; echo {folder} >deb/usr/share/$name-$arch; chmod -R u=rwX,go=rX deb
        dpkg-deb -Zgzip --root-owner-group -b deb www/{folder}; cd www/{folder}; rm -f InRelease
        apt-ftparchive packages . >Packages; apt-ftparchive -o APT::FTPArchive::Release::Label=same release . >../Release
        gpg --clearsign -o InRelease ../Release; gpgconf --kill all"#
    ));
}

/// A project on the quickstart's base, and a server for its repositories.
fn with_repositories() -> (Project, Files, String) {
    let project = fixtures::quickstart();
    let server = Files::serve(project.path("www"));
    let architecture = project.sh("dpkg --print-architecture");
    (project, server, architecture)
}

fn set_layers(project: &Project, layers: &str) {
    project.write(
        "r.yaml",
        format!("base: {{debian: trixie}}\nlayers:\n{layers}"),
    );
}

#[test]
fn a_mirror_stands_only_for_the_distribution() {
    let (project, Files { url, .. }, arch) = with_repositories();
    add_package(&project, "mirror", &format!("hipcc 5.7 {arch}"), "");
    add_package(&project, "vendor", &format!("hipcc 6.4 {arch}"), "");
    // Nothing listens where the distribution's archive is said to be.
    set_layers(
        &project,
        &format!(
            "  low:
    run: |
      echo 'deb http://127.0.0.1:1/d trixie-updates main' >/etc/apt/sources.list
      echo 'deb [trusted=yes] {url}/vendor ./' >>/etc/apt/sources.list
  top: {{needs: low, packages: hipcc}}"
        ),
    );
    let mirror = format!("--apt-mirror 'deb [trusted=yes] {url}/mirror ./'");
    assert_eq!(project.inside(&mirror, "cat /usr/share/hipcc-*"), "vendor");
}

#[test]
fn an_unsigned_repository_must_be_trusted_and_is_pinned() {
    let (project, Files { url, .. }, arch) = with_repositories();
    add_package(&project, "mirror", &format!("tool 1 {arch}"), "");
    add_package(&project, "nightly", &format!("tool 2 {arch}"), "");
    let sha256 = project.sh("rm www/nightly/InRelease; sha256sum www/nightly/*.deb");
    let mirror = format!("--apt-mirror 'deb [trusted=yes] {url}/mirror ./'");
    let repository = format!("{{url: '{url}/nightly', suite: ./, trusted: false}}");
    set_layers(
        &project,
        &format!("  a: {{packages: tool, repositories: [{repository}]}}"),
    );
    project.run("build r.yaml").code(2).says("trusted: true");
    project.edit("r.yaml", "false", "true");
    assert_eq!(project.inside(&mirror, "cat /usr/share/tool-*"), "nightly");
    assert!(project.read("r.lock").contains(&sha256[..64]));
}

#[test]
fn a_priority_is_one_repositorys_on_a_shared_host() {
    let (project, Files { url, .. }, arch) = with_repositories();
    add_package(&project, "old", &format!("tool 1 {arch}"), "");
    add_package(&project, "new", &format!("tool 2 {arch}"), "");
    let mirror = format!("--apt-mirror 'deb [trusted=yes] {url}/new ./'");
    for (priority, expected) in [(600, "old"), (400, "new")] {
        let repository = format!(
            "{{url: '{url}/old', suite: ./, key: {{url: '{url}/key.asc'}}, priority: {priority}}}"
        );
        set_layers(
            &project,
            &format!("  a: {{packages: tool, repositories: [{repository}]}}"),
        );
        assert_eq!(project.inside(&mirror, "cat /usr/share/tool-*"), expected);
    }
}

#[test]
fn a_package_is_installed_in_both_its_architectures() {
    let (project, Files { url, .. }, arch) = with_repositories();
    add_package(&project, "m", &format!("libboth 1 {arch}"), "");
    add_package(&project, "m", "libboth 1 i386", "");
    set_layers(
        &project,
        "  low: {run: dpkg --add-architecture i386}\n  top: {needs: low, packages: [libboth, 'libboth:i386']}",
    );
    let mirror = format!("--apt-mirror 'deb [trusted=yes] {url}/m ./'");
    assert_eq!(project.inside(&mirror, "cat /usr/share/libboth-*"), "m\nm");
    project
        .run(&format!("inspect r.yaml --sbom {mirror}"))
        .says("libboth@1?arch=i386")
        .says(&format!("libboth@1?arch={arch}"));
}

#[test]
fn no_key_that_an_install_makes_ships() {
    let (project, Files { url, .. }, arch) = with_repositories();
    let postinst = r"mkdir /etc/d; cd /etc/d; echo plain >settings; od -N9 /dev/urandom | tee host.pem >host.pub; ln -s host.pem 1f.0
        umask 77; head -c 99 /dev/urandom >shared.key; (echo '-----BEGIN EC PRIVATE KEY-----'; cat host.pub) >host; echo plain >quiet";
    add_package(&project, "m", &format!("daemon 1 {arch}"), postinst);
    let mirror = format!("--apt-mirror 'deb [trusted=yes] {url}/m ./'");
    let own = "(umask 77; echo mine >/etc/d/own.key)";
    for layer in [
        format!("packages: daemon, run: '{own}'"),
        format!("sources: {{s: {{path: www/m}}}}, run: 'dpkg -i *.deb; {own}'"),
    ] {
        set_layers(&project, &format!("  a: {{{layer}}}"));
        assert_eq!(
            project.inside(&mirror, "cd /etc/d; echo *"),
            "own.key quiet settings"
        );
        project
            .run(&format!("verify r.yaml --layer a {mirror}"))
            .code(0);
    }
}

#[test]
fn a_package_comes_from_a_repository_that_a_layer_beneath_has_made() {
    let project = fixtures::quickstart();
    publish(&project, "3.1");
    project.sh("mkdir www/files; mv www/pool/* www/files; ln -sr www/files/* www/pool");
    project.write(
        "r.yaml",
        "base: {debian: trixie}
layers:
  vendor:
    sources: {www: {path: www}}
    run: |
      cp -a . /srv/vendor; echo $RANDOM >/srv/vendor/build
      echo 'deb [signed-by=/srv/vendor/signer.asc] file:///srv/vendor ./' >/etc/apt/sources.list.d/vendor.list
  a: {needs: vendor, packages: [greeting]}",
    );
    project.run("lock r.yaml").code(0);
    assert_eq!(
        project.inside("--locked --offline", "cat /usr/share/greeting"),
        "3.1"
    );
}
