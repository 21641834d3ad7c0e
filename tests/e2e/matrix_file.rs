//! The grammar of matrix files, through `--dry-run`.

use crate::support::{Ran, Sandbox, root};

#[test]
fn the_shipped_gpu_matrices_give_the_commands_they_should() {
    let dry_run = |name: &str| {
        Ran::of(Sandbox::new().command("matrix --dry-run").arg(root().join("matrices").join(name))).exits(0)
    };
    let knobs = dry_run("gpu-knobs.toml")
        .says("row = control unset OLLAMA_FLASH_ATTENTION")
        .says(r#"{"num_ctx":8192,"num_gpu":36}"#);
    knobs.says(
        "'127.0.0.1:{port}:11434' -e OLLAMA_MODELS=/models --gpus all -v models:/models:ro ollama/ollama:0.32.15",
    );
    dry_run("gpu-releases.toml").says("Cell 18: release = 0.33.0, suspect = rings --cell 5 --size 1350x1800");
    dry_run("gpu-compute-type.toml").says("-e GGML_CUDA_CUBLAS_COMPUTE_TYPE=bf16");
    dry_run("tower.toml").says("Cell 3: compute = f32");
}

#[test]
fn paths_are_relative_to_the_file_and_nothing_runs() {
    let sandbox = Sandbox::new();
    let file = "\u{FEFF}[images]\r\nsuspect = '../{image}'\r\n[server]\r\nurl = 'localhost:{port}'\r\nstart = ['touch', '{flags}', '$(id)']
        [axes]\nimage = ['a.png']\nflags = [[], ['-a', 5]]";
    sandbox.write("sub/m.toml", file);
    sandbox.run("matrix sub/m.toml --dry-run").exits(0).says("start touch '$(id)'").says("start touch -a 5 '$(id)'");
    assert!(!sandbox.path("reports").exists() && !sandbox.path("sub/$(id)").exists());
}

#[test]
fn mistakes_name_the_file_the_line_and_the_likely_word() {
    let sandbox = Sandbox::new();
    for (more, line, words) in [
        ("modle = 'x'", 4, r#"[server] has no key "modle"; did you mean "model"?"#),
        ("[requets]", 4, r#"a matrix has no key "requets"; did you mean "request"?"#),
        ("model = '{sise}'\n[axes]\nsize = [1]", 4, r#"no axis or row sets {sise}; did you mean "size"?"#),
        ("model = '{size}'\n[[rows]]\nsize = 1\n[[rows]]\nsiez = 2", 8, "nothing uses {siez}"),
        ("[[rows]]\nexpect = 'HX'", 5, "expect must have an H or an X for each of the 3 steps"),
        ("start = 'serve --fast'", 4, "no shell reads this"),
        ("env.A = 1", 4, "env has no effect on a server that vdiag does not start"),
        ("api_key = 'sk-1'", 4, "a key does not belong in a file"),
        ("require.tower = 'tpu'", 4, "tower cannot be \"tpu\""),
        ("[request]\nmax_tokens = 0", 5, "max_tokens cannot be \"0\""),
        ("[axes]\na = []", 5, "the axis a needs values"),
        ("[tower]\ncompute = 'f8'", 5, "the types are f16"),
        ("model = ", 4, "this is not TOML"),
    ] {
        sandbox.write("m.toml", format!("images.suspect = 'a.png'\n[server]\nurl = 'localhost:1'\n{more}\n"));
        sandbox.run("matrix m.toml --dry-run").fails(2, &format!("m.toml:{line}: {words}"));
    }
    for (images, words) in [
        ("suspect = 'b.png'", "no such file"),
        ("suspcet = 'a.png'", "did you mean \"suspect\""),
        ("", "needs an image"),
    ] {
        sandbox.write("m.toml", format!("tower.model = 'qwen'\n[images]\n{images}"));
        sandbox.run("matrix m.toml --dry-run").fails(2, words);
    }
}

#[test]
fn ollama_in_a_container_gets_its_store_read_only() {
    let sandbox = Sandbox::new();
    for (given, expected) in [
        (
            "'-v', 'ollama:/root/.ollama', '-v', '/data:/data'",
            "-v ollama:/root/.ollama:ro -v /data:/data -e OLLAMA_NOPRUNE=1",
        ),
        ("'--volume=/m:/root/.ollama/models:z'", "--volume=/m:/root/.ollama/models:z,ro"),
        (
            "'-e', 'OLLAMA_MODELS=/m', '--mount', 'type=bind,src=/a,dst=/m'",
            "OLLAMA_MODELS=/m --mount type=bind,src=/a,dst=/m,readonly",
        ),
    ] {
        let container = format!("container = {{ image = 'ollama/ollama', port = 11434, args = [{given}] }}");
        sandbox.write("m.toml", format!("images.suspect = 'a.png'\n[server]\n{container}"));
        let printed = sandbox.run("matrix m.toml --dry-run").exits(0).stdout;
        assert!(printed.replace('\'', "").contains(expected), "{printed}");
    }
}
