mod ownership;
mod refusals;
mod rollback;
mod sim;
