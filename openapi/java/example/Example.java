// Compiles a pipeline, takes a gradient and reads an error. Usage: java -cp CLASSPATH example/Example.java URL

import gradpipe.sdk.ApiClient;
import gradpipe.sdk.ApiException;
import gradpipe.sdk.api.PipelinesApi;
import gradpipe.sdk.api.RunsApi;
import gradpipe.sdk.model.*;
import java.util.List;

public class Example {
    static Pipeline withLoss(String expr) {
        return new Pipeline()
                .addInputsItem(new Input().name("x").dtype(Input.DtypeEnum.FLOAT64).addShapeItem("N"))
                .addStagesItem(new Stage().name("loss").expr(expr))
                .addOutputsItem("loss");
    }

    public static void main(String[] arguments) throws Exception {
        var client = new ApiClient();
        client.updateBaseUri(arguments[0]);
        var pipelines = new PipelinesApi(client);

        var compiled = pipelines.compile(withLoss("sum(x * x)"), null);
        var request = new GradientRequest().putInputsItem("x", new Tensor().data(List.of(0.123456789012, -2.5)));
        var gradient = new RunsApi(client).gradient(compiled.getId(), request).getGradients().get("x").getData();
        System.out.println(gradient.get(0) + " " + gradient.get(1));

        try {
            pipelines.compile(withLoss("sum(x * y)"), null);
        } catch (ApiException refusal) {
            var problem = client.getObjectMapper().readValue(refusal.getResponseBody(), Problem.class);
            System.out.println(problem.getCode() + " " + problem.getPointer() + " " + problem.getColumn());
        }
    }
}
