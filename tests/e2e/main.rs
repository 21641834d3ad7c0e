mod pixels;
mod support;
