//! Reading and printing HLO text.

use thunkscope_hlo::{ArrayShape, ElementType, Literal, Module, Op, parse_shape};

use crate::{load_fixture, load_fixtures, parse_module};

const EVERY_OPCODE: &str = include_str!("every_opcode.hlo");

fn get_constant<'a>(module: &'a Module, name: &str) -> &'a Literal {
    match &module[module.find_instruction(name).unwrap()].op {
        Op::Constant(Some(data)) => data,
        other => panic!("{other:?}"),
    }
}

#[test]
fn printed_text_round_trips() {
    for text in load_fixtures()
        .map(|fixture| fixture.text)
        .chain([EVERY_OPCODE.to_owned()])
    {
        let first = parse_module(&text);
        assert!(
            parse_module(&first.to_string()) == first,
            "{}",
            first.name()
        );
    }
}

#[test]
fn ignores_whitespace_comments_and_sigils() {
    let text = load_fixture("switch_machine-jax0.12").text;
    let variants = [
        format!("\u{feff}{text}"),
        text.replace('\n', "\r\n"),
        text.replace("\n  ", "\n\t"),
        text.replace('\n', "  \n\u{a0}\u{a0}  "),
        text.replace('%', ""),
        text.replace("), ", "), /* a note */ // another\n"),
    ];
    for (number, variant) in variants.iter().enumerate() {
        assert!(
            parse_module(variant) == parse_module(&text),
            "variant {number}"
        );
    }
}

#[test]
fn literals_keep_every_bit() {
    let module = parse_module(EVERY_OPCODE);
    assert_eq!(
        get_constant(&module, "odd").to_vec::<u32>(),
        [0x7f80_0000, 0xff80_0000, 0xffc0_0000, 0x7f80_0001, 1]
    );
    assert_eq!(
        get_constant(&module, "pair.element0").get_complex(0),
        (1.0, -2.5)
    );
    assert_eq!(
        get_constant(&module, "pair.element1.element1").to_string(),
        "{-8, 7}"
    );
    assert_eq!(
        module[module.root()].metadata.op_name.as_deref(),
        Some("café")
    );
    assert_eq!(
        module[module.find_instruction("foreign").unwrap()]
            .backend_config
            .bytes(),
        b"\0\xff\n"
    );
    assert_eq!(
        module[module.find_instruction("future").unwrap()].op,
        Op::Unknown("not-yet-invented".into())
    );
}

#[test]
fn literals_follow_layouts() {
    let physical = |shape: &str, bytes: &[u8]| {
        let shape: ArrayShape = parse_shape(shape).unwrap().as_array().unwrap().clone();
        let literal = Literal::new(shape.ty, &shape.dims, bytes.to_vec());
        let physical = literal.to_physical(&shape);
        assert_eq!(Literal::from_physical(&shape, &physical), literal);
        physical
    };
    assert_eq!(
        physical("u8[2,3]{0,1}", &[1, 2, 3, 4, 5, 6]),
        [1, 4, 2, 5, 3, 6]
    );
    assert_eq!(physical("s4[3]{0:E(4)}", &[1, 0xff, 3]), [0xf1, 0x03]);
    assert_eq!(
        Literal::from_f64s(ElementType::BF16, &[], [1.0]).bytes(),
        [0x80, 0x3f]
    );
}

#[test]
fn user_frame_is_innermost_non_library_frame() {
    let module = parse_module(
        r#"HloModule m
        FileNames 1 "/home/me/jax/train.py" 2 "/env/lib/python3.12/site-packages/flax/linen/linear.py"
        FunctionNames 1 "loss" 2 "Dense.__call__"
        FileLocations 1 {file_name_id=1 function_name_id=1 line=10} 2 {file_name_id=2 function_name_id=2 line=99}
        StackFrames 1 {file_location_id=1 parent_frame_id=1} 2 {file_location_id=2 parent_frame_id=2}
        main { x = f32[] parameter(0), metadata={stack_frame_id=2} }"#,
    );
    assert_eq!(
        module
            .get_stack(module.root())
            .map(|frame| frame.line)
            .collect::<Vec<_>>(),
        [99, 10]
    );
    assert_eq!(
        &*module.find_user_frame(module.root()).unwrap().function,
        "loss"
    );
}

#[test]
fn one_instruction_prints_with_its_body_and_without_large_data() {
    let module = parse_module(
        "body { c = s8[11] constant({1,2,3,4,5,6,7,8,9,10,11})\n n = s8[11] negate(c) }
         main { f = s8[11] fusion(), kind=kLoop, calls=body, metadata={op_name=\"f\"} }",
    );
    let expected = "%f = s8[11]{0} fusion(), kind=kLoop, calls=%body\n\n%body {\n  \
        %c = s8[11]{0} constant({...})\n  ROOT %n = s8[11]{0} negate(%c)\n}";
    assert_eq!(module.format_instruction(module.root()), expected);
}

#[test]
fn infers_missing_device_counts_from_replica_groups() {
    let module = parse_module(
        "main { x = f32[1] parameter(0)
          y = f32[4] all-gather(x), dimensions={0}, channel_id=1, use_global_device_ids=true, replica_groups=[2,4]<=[8] }",
    );
    assert_eq!((module.replica_count(), module.partition_count()), (1, 8));
}

#[test]
fn a_data_gradient_convolution_reverses_its_kernel() {
    let module = parse_module(
        "main { x = f32[1,2,1] parameter(0)
          y = f32[1,1,1] convolution(x, x), window={size=2}, dim_labels=b0f_i0o->b0f, convolution_kind=dgrad }",
    );
    let Op::Convolution(convolution) = &module[module.root()].op else {
        unreachable!()
    };
    assert!(convolution.window[0].reversed);
}
