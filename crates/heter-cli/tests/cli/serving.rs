//! `heter-ps serve`, asked over loopback.

mod client;
mod following;
mod limits;
#[cfg(target_os = "linux")]
mod mutants;

use std::io::Write;

use heter_ps::{HeterPs, Save, TableConfig};
use serde_json::{Value, json};

use self::client::{Server, binary, binary_keys, floats, keys, post};
use crate::scratch::{Scratch, signal, wait_for};

const PREDICT: &str = "/v2/models/model/infer";
const LOOKUP: &str = "/v2/models/table.t/infer";

/// A folder `run` with a table `t` of dim 2, as PyTorch saves one, and another with an odd name.
fn with_table() -> Scratch {
    let (scratch, tables) = (Scratch::with_clicks(0), ["t", "a \"b\"/\\é\n"]);
    let builder =
        tables.iter().fold(HeterPs::builder(), |all, t| all.table(TableConfig::new(*t, 2)));
    let ps = builder.build().unwrap();
    ps.assign("t", &[0, 7, u64::MAX], &[1.0, 2.0, 0.1, -0.2, 5.0, 6.0]).unwrap();
    let mut writer = heter_ps::checkpoint::Writer::lock(scratch.path("run")).unwrap();
    ps.save_with(&mut writer, &Save::new().metadata("model", &"two towers").unwrap()).unwrap();
    scratch
}

/// A folder `run` with a model of `clicks.csv`.
fn with_model(flags: &str) -> Scratch {
    let scratch = Scratch::with_clicks(1500);
    scratch.stdout(&format!("train clicks.csv --out run --epochs 1 --lr 0.1 {flags}"));
    scratch
}

fn input(name: &str, datatype: &str, data: Value) -> Value {
    let len = data.as_array().unwrap().len();
    json!({ "name": name, "shape": [len], "datatype": datatype, "data": data })
}

fn example() -> Vec<Value> {
    vec![
        input("user", "INT64", json!([3])),
        input("item", "FP32", json!([1.0])),
        input("weather", "BYTES", json!(["sun"])),
        input("page", "BYTES", json!([null])),
    ]
}

#[test]
fn raw_values_get_the_bits_of_predict_from_a_checkpoint_and_an_int8_export() {
    let scratch = with_model("--model deepfm --numeric page");
    scratch.stdout("export run --to small/m --dtype int8");
    let text = std::fs::read_to_string(scratch.path("clicks.csv")).unwrap();
    let column = |at| text.lines().skip(1).map(move |line| line.split(',').nth(at).unwrap());
    let numbers = |at| column(at).map(|cell| cell.parse::<u16>().unwrap());
    for source in ["run", "small"] {
        let printed = scratch.stdout(&format!("predict {source} clicks.csv"));
        let expected = Vec::from_iter(printed.lines().map(|line| line.parse::<f32>().unwrap()));
        let server = Server::start(&scratch, source);
        let inputs = [
            input("click", "BYTES", column(0).collect()),
            input("Page", "FP64", numbers(4).collect()),
            input("user", "BYTES", column(1).collect()),
            input("item", "INT32", numbers(2).map(|item| json!([item])).collect()),
            input("weather", "BYTES", column(3).collect()),
        ];
        let answer = server.ask(&post(PREDICT, &json!({ "id": "é\"", "inputs": inputs }))).ok();
        let given: Vec<f32> = serde_json::from_value(answer["outputs"][0]["data"].clone()).unwrap();
        assert!(given == expected && answer["id"] == "é\"", "{source}");

        let sized = |cell: &str| [&(cell.len() as u32).to_le_bytes(), cell.as_bytes()].concat();
        let tensors = [
            ("weather", "BYTES", column(3).flat_map(sized).collect()),
            ("user", "UINT16", numbers(1).flat_map(u16::to_le_bytes).collect()),
            ("item", "FP32", numbers(2).flat_map(|x| f32::from(x).to_le_bytes()).collect()),
            ("page", "INT64", numbers(4).flat_map(|x| i64::from(x).to_le_bytes()).collect()),
        ];
        assert!(floats(&server.ask(&binary(PREDICT, 1500, &tensors)).binary) == expected);
    }
}

#[test]
fn any_table_gives_its_rows_in_json_and_binary() {
    let scratch = with_table();
    let server = Server::start(&scratch, "run");
    let expected = json!({
        "model_name": "table.t", "model_version": "1",
        "outputs": [
            { "name": "rows", "datatype": "FP32", "shape": [3, 2], "data": [5.0, 6.0, 0.0, 0.0, 0.1, -0.2] },
            { "name": "found", "datatype": "BOOL", "shape": [3], "data": [true, false, true] },
        ],
    });
    assert_eq!(server.ask(&keys(&[u64::MAX, 1, 7])).ok(), expected);
    let signed = [input("keys", "INT64", json!([-1, 1, 7]))];
    let versioned = "/v2/models/table.t/versions/1/infer";
    assert_eq!(server.ask(&post(versioned, &json!({ "inputs": signed }))).ok(), expected);
    assert_eq!(server.ask(&keys(&[])).ok()["outputs"][0]["shape"], json!([0, 2]));

    let answer = server.ask(&binary_keys(&[0, 1]));
    assert_eq!(
        (floats(&answer.binary[..16]), &answer.binary[16..]),
        (vec![1., 2., 0., 0.], &[1, 0][..])
    );
    let outputs =
        json!([{ "name": "found", "parameters": { "binary_data": true } }, { "name": "rows" }]);
    let mixed = server.ask(&post(LOOKUP, &json!({ "inputs": signed, "outputs": outputs })));
    assert_eq!(mixed.binary, [1, 0, 1]);
    assert_eq!(mixed.ok()["outputs"][1], expected["outputs"][0]);
}

#[test]
fn health_metadata_and_metrics_describe_what_is_served() {
    let scratch = with_table();
    let server = Server::start(&scratch, "run");
    for path in ["/v2/health/live", "/v2/health/ready", "/v2/models/table.t/ready"] {
        server.get(path).ok();
    }
    assert_eq!(server.get("/v2").ok()["extensions"], json!(["binary_tensor_data"]));
    let odd = server.get("/v2/models/table.a%20%22b%22%2F%5C%C3%A9%0A").ok();
    assert_eq!((&odd["versions"], &odd["outputs"][0]["shape"]), (&json!(["1"]), &json!([-1, 2])));
    server.get("/v2/models/model").refused(404, "no model is named 'model' (there are: table.t, ");
    server.get("/v2/models/table.t/versions/2").refused(404, "version 1 is being served, not '2'");
    server.get("/v2/models/%ff").refused(400, "UTF-8");
    server.get("/v1").refused(404, "nothing is at /v1");
    server.get(LOOKUP).refused(405, "does not take GET");

    server.ask(&keys(&[1])).ok();
    server.ask(&post("/v2/models/guess/infer", &json!({}))).refused(404, "'guess'");
    let metrics = server.get("/metrics").text;
    for line in [
        r#"heter_ps_requests_total{code="200",model="table.t"} 1"#,
        r#"heter_ps_requests_total{code="404",model=""} 1"#,
        r#"heter_ps_request_seconds_count{model="table.t"} 1"#,
        r#"heter_ps_table_rows{table="a \"b\"/\\é\n"} 0"#,
        r#"heter_ps_version_info{version="1"} 1"#,
    ] {
        assert!(metrics.lines().any(|own| own == line), "{line} is not in {metrics}");
    }
}

#[test]
fn a_bad_request_gets_its_cause() {
    let scratch = with_model("--numeric page");
    let server = Server::start(&scratch, "run");
    let check = |at: usize, field: &str, value: Value, status, cause| {
        let mut inputs = example();
        inputs[at][field] = value;
        server.ask(&post(PREDICT, &json!({ "inputs": inputs }))).refused(status, cause);
    };
    check(0, "name", json!("usr"), 400, "no column 'usr'; it has item, page, user, weather");
    check(0, "name", json!("click"), 400, "needs the columns user, which are missing");
    check(0, "name", json!("item"), 400, "column item is given twice");
    check(0, "shape", json!([1, 2]), 400, "input 'user': the shape must be [N], not [1, 2]");
    check(0, "shape", json!([-1]), 400, "invalid value: integer `-1`");
    check(0, "shape", json!([2]), 400, "input 'user': 1 values for a shape of [2]");
    check(0, "shape", json!([0]), 400, "more values than a shape of [0]");
    check(0, "shape", json!([u64::MAX]), 413, "values, over 8388608");
    check(0, "datatype", json!("STRING"), 400, "unknown variant `STRING`");
    check(0, "data", json!([1.5]), 400, "input 'user': value 0 is no INT64");
    check(0, "data", json!([1u64 << 63]), 400, "value 0 is no INT64");
    check(0, "data", json!(3), 400, "expected data to be a list of INT64");
    check(0, "data", json!(null), 400, "either data or a binary_data_size");
    check(0, "parameters", json!({ "shared_memory_region": "a" }), 400, "not supported");
    check(3, "data", json!(["many"]), 400, "row 0, column page: 'many' is not a number");

    let ask = |path, request: Value| server.ask(&post(path, &request));
    let longer = [example(), vec![input("click", "BOOL", json!([true, false]))]].concat();
    ask(PREDICT, json!({ "inputs": longer }))
        .refused(400, "'click' has 2 values, but 'user' has 1");
    ask(PREDICT, json!({})).refused(400, "missing field `inputs`");
    ask(PREDICT, json!({ "inputs": example(), "outputs": [{ "name": "p" }] }))
        .refused(400, "no output is named 'p' (there are: prediction)");
    let table = "/v2/models/table.linear/infer";
    let with = |datatype, data| json!({ "inputs": [input("keys", datatype, data)] });
    ask(table, with("FP32", json!([1]))).refused(400, "INT64 or UINT64, not FP32");
    ask(table, with("INT64", json!([null]))).refused(400, "null is no key");
    let bytes = |data: &[u8]| server.ask(&binary(PREDICT, 1, &[("user", "BYTES", data.to_vec())]));
    bytes(b"\xff\xff\xff\xffa").refused(400, "value 0 of 1 is cut short");
    bytes(b"\x01\0\0\0\xff").refused(400, "value 0 of 1 is not UTF-8");
    bytes(b"\x01\0\0\0ab").refused(400, "1 bytes more than a shape of [1] BYTES");
    ask(PREDICT, json!({ "inputs": example() })).ok();
}

#[test]
fn sigterm_lets_a_request_finish_and_exits_with_zero() {
    let scratch = with_table();
    let (mut server, request) = (Server::start(&scratch, "run"), keys(&[7]));
    let (mut idle, mut busy) = (server.connect(), server.connect());
    idle.ask(&request).ok();
    // "Continue" shows that the server has begun on this request.
    let (head, body) = client::head_and_body(&request, "expect: 100-continue");
    assert_eq!(busy.ask(&head).status, 100);
    assert!(signal("TERM", server.process.id()));
    wait_for("the port to close", || std::net::TcpStream::connect(&server.address).err());
    busy.0.get_mut().write_all(body).unwrap();
    assert_eq!(busy.answer().ok()["outputs"][1]["data"], json!([true]));
    assert!(idle.is_closed() && server.process.wait().unwrap().success());
}

#[test]
fn what_cannot_be_served_is_refused_at_the_start() {
    let scratch = with_table();
    scratch.fails("serve nothing --listen 127.0.0.1:0", 1, &["nothing: no checkpoint or export"]);
    scratch.fails("serve run --listen 8000", 1, &["cannot listen on 8000"]);
    scratch.fails("serve run --max-body 2G", 2, &["--max-body must be from 1K to 1G"]);
    assert!(scratch.stdout("serve -h").contains("[default: 127.0.0.1:8000]"));
}
