use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use thunkscope_engine::recorder::Outcome;
use thunkscope_engine::runtime::RunOptions;
use thunkscope_engine::thunks::{
    Action, Custom, CustomCall, CustomError, CustomThunk, Program, Registry, Thunk,
    ThunkRequirements,
};

use crate::support::{get_error_message, load_hlo, make_s32_literal, start_session};

type Phases = Arc<Mutex<Vec<&'static str>>>;

struct Scale(i32, Phases);

impl CustomThunk for Scale {
    fn kind(&self) -> &str {
        "scale"
    }

    fn save(&self) -> Value {
        json!(self.0)
    }

    fn prepare(&self, _: &mut ThunkRequirements) -> Result<(), CustomError> {
        self.1.lock().unwrap().push("prepare");
        Ok(())
    }

    fn initialize(&self, _: u16) -> Result<(), CustomError> {
        self.1.lock().unwrap().push("initialize");
        Ok(())
    }

    fn execute(&self, call: CustomCall) -> Result<(), CustomError> {
        self.1.lock().unwrap().push("execute");
        call.results[0] = make_s32_literal(
            &[2],
            &call.operands[0]
                .to_vec::<i32>()
                .iter()
                .map(|x| x * self.0)
                .collect::<Vec<_>>(),
        );
        Ok(())
    }
}

fn create_registry(phases: &Phases) -> Registry {
    let (mut registry, phases) = (Registry::default(), Arc::clone(phases));
    registry.register("scale", move |state| {
        Ok(Scale(
            state.as_i64().unwrap_or(-1) as i32,
            Arc::clone(&phases),
        ))
    });
    registry
}

fn create_saved_program() -> Value {
    let mut parts = load_hlo("ENTRY main { x = s32[2] parameter(0)  k = s32[2] constant({1, 2})  ROOT y = s32[2] add(x, k) }").to_parts();
    let result = parts.results[0];
    parts.entry().push(Thunk::new(
        "tenfold",
        Action::Custom(Custom::new(Scale(10, Phases::default()))),
        &[result],
        &[result],
    ));
    let mut text = Vec::new();
    Program::new(parts).unwrap().save(&mut text).unwrap();
    serde_json::from_slice(&text).unwrap()
}

fn run_program(program: Program) -> Result<Vec<i32>, String> {
    let (mut session, _) = start_session(program, 1, RunOptions::default());
    session
        .set_arguments(0, [&make_s32_literal(&[2], &[3, 4])])
        .unwrap();
    match session.run().unwrap().outcome {
        Outcome::Done => Ok(session.results(0).unwrap()[0].to_vec()),
        failed => Err(get_error_message(&failed).to_owned()),
    }
}

#[test]
fn a_custom_thunk_loads_from_the_registry_and_runs_every_phase() {
    let phases = Phases::default();
    assert_eq!(
        run_program(
            Program::load(
                &create_saved_program().to_string(),
                &create_registry(&phases)
            )
            .unwrap()
        ),
        Ok(vec![40, 60])
    );
    assert_eq!(
        *phases.lock().unwrap(),
        ["prepare", "initialize", "execute"]
    );
}

#[test]
fn rejects_an_unknown_kind_by_name() {
    let error =
        Program::load(&create_saved_program().to_string(), &Registry::default()).unwrap_err();
    assert_eq!(
        error.to_string(),
        "thunk tenfold is of kind `scale`, which is not registered"
    );
}

#[test]
fn a_registered_kind_implements_the_custom_call_of_that_name() {
    let text = r#"ENTRY main { x = s32[2] parameter(0)  ROOT y = s32[2] custom-call(x), custom_call_target="scale" }"#;
    assert_eq!(
        run_program(
            thunkscope_engine::load_text(text, None, &create_registry(&Phases::default())).unwrap()
        ),
        Ok(vec![-3, -4])
    );
}

#[test]
fn rejects_a_tampered_program_before_it_accesses_memory() {
    let result = create_saved_program()["results"][0].as_u64().unwrap();
    let cases = [
        (
            "/thunkscope_program".to_owned(),
            json!(2),
            "format 2 by a newer thunkscope",
        ),
        (
            format!("/values/{result}/slice/offset"),
            json!(1 << 20),
            "are outside allocation",
        ),
        (
            format!("/values/{result}/slice/offset"),
            json!(u64::MAX),
            "are outside allocation",
        ),
        (
            format!("/values/{result}/slice/allocation"),
            json!(99),
            "there is no allocation 99",
        ),
        (
            format!("/values/{result}/shape"),
            json!("s32[3]"),
            "s32[3] takes 12 bytes, and its slice has 8",
        ),
        (
            "/sequences/0/thunks/0/operands/0".to_owned(),
            json!(99),
            "there is no value 99",
        ),
        (
            "/sequences/0/thunks/0/operands".to_owned(),
            json!([]),
            "its buffers are not those that its instruction needs",
        ),
        (
            "/sequences/0/thunks/0/action".to_owned(),
            json!({"call": {"body": 0, "small": false}}),
            "sequence 0 does not exist, or is nested",
        ),
        (
            "/sequences/0/thunks/0/action".to_owned(),
            json!({"conditional": {"branches": []}}),
            "a conditional needs",
        ),
        (
            "/sequences/0/thunks/0/instruction/1".to_owned(),
            json!("z"),
            "has no instruction z",
        ),
        (
            "/replicas".to_owned(),
            json!(2),
            "another number of devices",
        ),
    ];
    for (pointer, value, expected) in cases {
        let mut file = create_saved_program();
        *file.pointer_mut(&pointer).unwrap() = value;
        let error = Program::load(&file.to_string(), &create_registry(&Phases::default()))
            .map_err(|error| error.to_string())
            .and_then(run_program)
            .unwrap_err();
        assert!(error.contains(expected), "{pointer}: {error}");
    }
}
