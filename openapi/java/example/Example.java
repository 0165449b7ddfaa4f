// Publishes a model, takes its gradient and reads an error. Usage: java -cp CLASSPATH example/Example.java URL

import gradpipe.sdk.ApiClient;
import gradpipe.sdk.ApiException;
import gradpipe.sdk.api.ModelsApi;
import gradpipe.sdk.api.PipelinesApi;
import gradpipe.sdk.api.RunsApi;
import gradpipe.sdk.model.*;
import java.util.List;

public class Example {
    static Pipeline withLoss(String expr) {
        return new Pipeline()
                .addInputsItem(new Input().name("x").dtype(Input.DtypeEnum.FLOAT64).addShapeItem("N"))
                .addInputsItem(new Input().name("w").dtype(Input.DtypeEnum.FLOAT64))
                .addStagesItem(new Stage().name("loss").expr(expr))
                .addOutputsItem("loss");
    }

    public static void main(String[] arguments) throws Exception {
        var client = new ApiClient();
        client.updateBaseUri(arguments[0]);
        var pipelines = new PipelinesApi(client);

        var compiled = pipelines.compile(withLoss("sum(w * x * x)"), null, null);
        var version = new PublishRequest().pipeline(compiled.getId()).putInputsItem("w", new Tensor().data(List.of(2.0)));
        var label = "squares@" + new ModelsApi(client).publishModel("squares", version).getVersion();

        var request = new GradientRequest().putInputsItem("x", new Tensor().data(List.of(0.123456789012, -2.5)));
        var gradient = new RunsApi(client).gradient(label, request).getGradients().get("x").getData();
        System.out.println(gradient.get(0) + " " + gradient.get(1));

        try {
            pipelines.compile(withLoss("sum(x * y)"), null, null);
        } catch (ApiException refusal) {
            var problem = client.getObjectMapper().readValue(refusal.getResponseBody(), Problem.class);
            System.out.println(problem.getCode() + " " + problem.getPointer() + " " + problem.getColumn());
        }
    }
}
