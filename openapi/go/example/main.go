// Compiles a pipeline, takes a gradient and reads an error. Usage: go run ./example URL
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	gradpipe "example.com/gradpipe/sdk"
)

func withLoss(expr string) gradpipe.Pipeline {
	return gradpipe.Pipeline{
		Inputs:  []gradpipe.Input{{Name: "x", Dtype: gradpipe.PtrString("float64"), Shape: []string{"N"}}},
		Stages:  []gradpipe.Stage{{Name: gradpipe.PtrString("loss"), Expr: &expr}},
		Outputs: []string{"loss"},
	}
}

func main() {
	configuration := gradpipe.NewConfiguration()
	configuration.Servers = gradpipe.ServerConfigurations{{URL: os.Args[1]}}
	client, ctx := gradpipe.NewAPIClient(configuration), context.Background()

	compiled, _, err := client.PipelinesAPI.Compile(ctx).Pipeline(withLoss("sum(x * x)")).Execute()
	if err != nil {
		log.Fatal(err)
	}
	request := gradpipe.NewGradientRequest()
	request.SetInputs(map[string]gradpipe.Tensor{"x": {Data: []float64{0.123456789012, -2.5}}})
	result, _, err := client.RunsAPI.Gradient(ctx, compiled.Id).GradientRequest(*request).Execute()
	if err != nil {
		log.Fatal(err)
	}
	gradient := result.Gradients["x"].Data
	fmt.Println(gradient[0], gradient[1])

	_, _, err = client.PipelinesAPI.Compile(ctx).Pipeline(withLoss("sum(x * y)")).Execute()
	var refusal *gradpipe.GenericOpenAPIError
	if errors.As(err, &refusal) {
		problem := refusal.Model().(gradpipe.Problem)
		fmt.Println(problem.Code, problem.GetPointer(), problem.GetColumn())
	}
}
