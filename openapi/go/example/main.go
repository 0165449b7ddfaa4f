// Publishes a model, takes its gradient and reads an error. Usage: go run ./example URL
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
	dtype := "float64"
	return gradpipe.Pipeline{
		Inputs:  []gradpipe.Input{{Name: "x", Dtype: &dtype, Shape: []string{"N"}}, {Name: "w", Dtype: &dtype}},
		Stages:  []gradpipe.Stage{{Name: gradpipe.PtrString("loss"), Expr: &expr}},
		Outputs: []string{"loss"},
	}
}

func main() {
	configuration := gradpipe.NewConfiguration()
	configuration.Servers = gradpipe.ServerConfigurations{{URL: os.Args[1]}}
	client, ctx := gradpipe.NewAPIClient(configuration), context.Background()

	compiled, _, err := client.PipelinesAPI.Compile(ctx).Pipeline(withLoss("sum(w * x * x)")).Execute()
	if err != nil {
		log.Fatal(err)
	}
	version := gradpipe.NewPublishRequest(compiled.Id)
	version.SetInputs(map[string]gradpipe.Tensor{"w": {Data: []float64{2}}})
	model, _, err := client.ModelsAPI.PublishModel(ctx, "squares").PublishRequest(*version).Execute()
	if err != nil {
		log.Fatal(err)
	}

	label := fmt.Sprintf("squares@%d", model.Version)
	request := gradpipe.NewGradientRequest()
	request.SetInputs(map[string]gradpipe.Tensor{"x": {Data: []float64{0.123456789012, -2.5}}})
	result, _, err := client.RunsAPI.Gradient(ctx, label).GradientRequest(*request).Execute()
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
