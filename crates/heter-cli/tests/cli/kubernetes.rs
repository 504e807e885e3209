//! The two scripts of the Kubernetes guide, with stand-ins for `sshd` and `ssh`.

use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use crate::scratch::{Scratch, signal, wait_for};

fn script(scratch: &Scratch, name: &str) -> Command {
    let mut command =
        Command::new(format!("{}/../../docs/kubernetes/{name}", env!("CARGO_MANIFEST_DIR")));
    command.current_dir(scratch.path(""));
    command
}

#[test]
fn a_worker_that_is_told_to_stop_stays_until_its_rank_has_saved() {
    let scratch = Scratch::with_clicks(300);
    scratch.stdout("split clicks.csv --parts 1 --to job/data");
    // Like sshd, the outer shell dies of SIGTERM and tells neither its session nor the rank.
    let server = r#"sh -c '"$0" train --job-dir job --epochs 100000000; :' "$0"; :"#;
    let mut command = script(&scratch, "worker.sh");
    command.args(["sh", "-c", server, env!("CARGO_BIN_EXE_heter-ps")]).stderr(Stdio::null());
    let mut worker = command.spawn().unwrap();
    wait_for("a step", || scratch.status(0).filter(|status| status["step"] != 0));
    assert!(signal("TERM", worker.id()));
    assert!(worker.wait().unwrap().success());
    let doctor = scratch.json("doctor job");
    assert_eq!((&doctor["cause"], &doctor["checkpoint_step"]), (&"signal".into(), &doctor["step"]));
}

#[test]
fn the_launcher_waits_for_the_workers_but_not_for_ever() {
    let scratch = Scratch::with_clicks(0);
    // The worker `late` answers at the second try, and `lost` never.
    scratch.write("ssh", "#!/bin/sh\n[ $2 = ready ] || { [ $2 = late ] && ! mkdir tried; }\n");
    std::fs::set_permissions(scratch.path("ssh"), PermissionsExt::from_mode(0o755)).unwrap();
    let launch = |hosts: &str, seconds: &str| {
        scratch.write("hosts", hosts);
        let path = format!("{}:{}", scratch.path("").display(), std::env::var("PATH").unwrap());
        let mut launcher = script(&scratch, "launcher.sh");
        launcher.envs([("PATH", &*path), ("HYDRA_HOST_FILE", "hosts")]);
        launcher.args([seconds, "echo", "launched"]).output().unwrap()
    };
    assert_eq!(launch("ready:1\nlate:1\n", "300").stdout, b"launched\n");
    let failed = launch("ready:1\nlost:1\n", "1");
    assert_eq!((failed.status.code(), failed.stdout.len()), (Some(1), 0));
    assert!(String::from_utf8_lossy(&failed.stderr).contains("lost is not ready after 1 s"));
}
