//! Parses the elementwise operations that XLA:GPU fused into a cuBLAS or cuDNN call.

use thunkscope_hlo::BackendConfig;

use super::{Activation, Epilogue, PlanError, PlanRequest, Result, require_dimensions};

const IDENTITY: Epilogue = Epilogue {
    scale: (1.0, 0.0),
    addend: None,
    bias: None,
    activation: Activation::Identity,
    auxiliary: None,
};

pub fn parse_cublas(request: &PlanRequest, config: &BackendConfig) -> Result<Option<Epilogue>> {
    let get_float = |name| config.get_float(&[name]).unwrap_or(0.0);
    let name = config.get_string(&["epilogue"]).unwrap_or_default();
    let mut epilogue = Epilogue {
        scale: (get_float("alpha_real"), get_float("alpha_imag")),
        ..IDENTITY
    };
    if get_float("beta") != 0.0 {
        epilogue.addend = Some((2, get_float("beta")));
    }
    for token in name.split('_') {
        match token {
            "" | "DEFAULT" => {}
            "BIAS" => {
                epilogue.bias = Some((
                    2 + usize::from(epilogue.addend.is_some()),
                    find_bias_dimension(request)?,
                ))
            }
            "RELU" => epilogue.activation = Activation::Relu,
            "GELU" => epilogue.activation = Activation::Gelu,
            "SILU" => epilogue.activation = Activation::Silu,
            "AUX" => epilogue.auxiliary = Some(1),
            _ => return Err(PlanError(format!("the epilogue {name} is not supported"))),
        }
    }
    validate_epilogue(request, epilogue)
}

/// cuBLAS adds its bias along the result's contiguous dimension.
fn find_bias_dimension(request: &PlanRequest) -> Result<usize> {
    let minor = request
        .shape
        .arrays()
        .next()
        .and_then(|out| out.layout.minor_to_major.first());
    minor
        .copied()
        .ok_or_else(|| PlanError("a scalar result takes no bias".into()))
}

/// `feature` is the result's feature dimension if the call has a bias.
pub fn parse_cudnn(request: &PlanRequest, feature: Option<usize>) -> Result<Option<Epilogue>> {
    let config = request.config.strip_wrapper("cudnn_conv_backend_config");
    let get_float = |name| config.get_float(&[name]);
    // Older dumps have the number of the enum value instead of its name.
    let mode = config
        .get_integer(&["activation_mode"])
        .map(|code| code.to_string());
    let mode = mode.or_else(|| config.get_string(&["activation_mode"]));
    let activation = match mode.as_deref() {
        None | Some("kNone" | "0") => Activation::Identity,
        Some("kRelu" | "2") => Activation::Relu,
        Some("kRelu6" | "3") => Activation::Relu6,
        Some("kElu" | "7") => Activation::Elu,
        Some("kLeakyRelu" | "8") => {
            Activation::LeakyRelu(get_float("leakyrelu_alpha").unwrap_or(0.0))
        }
        Some(mode) => return Err(PlanError(format!("the activation {mode} is not supported"))),
    };
    let epilogue = Epilogue {
        scale: (get_float("conv_result_scale").unwrap_or(1.0), 0.0),
        addend: (request.operands.len() > 3)
            .then(|| (3, get_float("side_input_scale").unwrap_or(0.0))),
        bias: feature.map(|feature| (2, feature)),
        activation,
        auxiliary: None,
    };
    validate_epilogue(request, epilogue)
}

fn validate_epilogue(request: &PlanRequest, epilogue: Epilogue) -> Result<Option<Epilogue>> {
    let out = &request.get_result(0)?.dimensions;
    if let Some((addend, _)) = epilogue.addend {
        require_dimensions("operand", request.get_operand(addend)?, out)?;
    }
    if let Some((bias, dimension)) = epilogue.bias {
        require_dimensions("operand", request.get_operand(bias)?, &[out[dimension]])?;
    }
    if let Some(auxiliary) = epilogue.auxiliary {
        require_dimensions("result", request.get_result(auxiliary)?, out)?;
    }
    Ok((epilogue != IDENTITY).then_some(epilogue))
}
